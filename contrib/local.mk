# Scripts, examples and packaging.
EXTRA_DIST += contrib/packages.txt
