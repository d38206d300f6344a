from rocforge.cli import run

run()
