from tedvae.cli import main

raise SystemExit(main())
