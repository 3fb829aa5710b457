"""The nodes behind symbols: their operators, their files, and the C++ graphs made from them."""
