from vidgraph.cli.main import main

main()
