HOSTILE = "<script>document.title='x'</script> [bold]$a$ \x1b[2J"


def open_page(browser, folder, width):
    """The saved page, which must fit the width and load nothing."""
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    events, address = [], (folder / "report.html").as_uri()
    page.on("request", lambda request: events.append(request.url))
    page.on("pageerror", events.append)
    page.goto(address)
    assert events == [address]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("script").count() == 0
    return page
