"""One module for each file format or annotation tool."""
