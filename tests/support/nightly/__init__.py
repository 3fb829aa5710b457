"""What runs the nightly suite. tests/nightly/conftest.py gives it to pytest."""
