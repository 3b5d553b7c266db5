from cl_delegate.patch.launcher import main

main()
