"""`python -m mixsel`."""

from mixsel.cli import main

if __name__ == "__main__":
    main(prog_name="mixsel")
