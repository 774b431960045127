"""`python -m mwpool` is the mwpool program, with this Python as its default interpreter."""

from ._program import become

if __name__ == "__main__":
    become("mwpool")
