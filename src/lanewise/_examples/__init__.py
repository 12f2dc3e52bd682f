"""The gallery of `lanewise example`. Each public module is a program with a `main(argv)`."""
