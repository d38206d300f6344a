from rocforge.cli.output import JsonFlag, print_json, print_table


def command(as_json: JsonFlag = False) -> None:
    """List the ROCm releases, and how far each has been tried."""
    from rocforge.catalog.loading import load_catalog
    from rocforge.catalog.support import support, support_rows

    if as_json:
        print_json(support(load_catalog()))
    else:
        header, *rows = support_rows(load_catalog())
        print_table([title.upper() for title in header], rows)
