from zerorl.cli import main

main()
