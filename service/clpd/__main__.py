from clpd.cli.main import main

raise SystemExit(main())
