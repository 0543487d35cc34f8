from qkov.cli.main import main

main()
