from wmaudit.cli.app import main

main()
