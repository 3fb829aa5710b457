"""The Cython bindings of the C++ library."""
