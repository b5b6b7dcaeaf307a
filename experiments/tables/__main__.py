from experiments.tables.command import tables
from experiments.tables.options import main

if __name__ == "__main__":
    main(tables)
