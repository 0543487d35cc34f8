from qkov.commands.main import main

main()
