from n8n_scaler.cli.app import main

main()
