from facejob.cli.main import main

main()
