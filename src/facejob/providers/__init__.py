"""Where jobs run, behind one protocol. Each provider is imported only when it is used."""
