# Generated from the operators' declarations by `make reference`.
