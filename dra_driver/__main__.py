from dra_driver.cli.main import main

main()
