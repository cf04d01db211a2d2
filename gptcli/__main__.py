from gptcli.cli.app import main

main()
