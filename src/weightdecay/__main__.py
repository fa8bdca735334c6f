from weightdecay.cli import main

main()
