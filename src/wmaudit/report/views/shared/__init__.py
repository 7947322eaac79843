"""What the views of several audits show alike."""
