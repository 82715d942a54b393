from inbounds.cli import main

raise SystemExit(main())
