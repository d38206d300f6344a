from rocforge.cli.output import JsonFlag, print_json, print_table


def command(as_json: JsonFlag = False) -> None:
    """List the ROCm releases, and how far each has been tried."""
    from rocforge.catalog.support import support, support_rows
    from rocforge.catalog.table import load_table

    if as_json:
        print_json(support(load_table()))
    else:
        header, *rows = support_rows(load_table())
        print_table([title.upper() for title in header], rows)
