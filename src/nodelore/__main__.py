from nodelore.cli import main

main()
