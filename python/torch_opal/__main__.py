from torch_opal._cli import main

main()
