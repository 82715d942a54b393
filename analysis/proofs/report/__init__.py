"""From verdicts to what a person acts on: the smallest witness, proved fixes, an audit, text and SARIF."""
