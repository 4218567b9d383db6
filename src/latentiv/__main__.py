"""`python -m latentiv`, for an environment whose scripts are not on the path."""

from latentiv.cli import main

if __name__ == "__main__":
    main()
