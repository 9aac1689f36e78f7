from iswerm.cli import main

main()
