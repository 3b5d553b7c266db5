from cl_delegate.cli.main import main

main()
