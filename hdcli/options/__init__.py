"""Every option, declared once for the command line, the Python API and the run record."""
