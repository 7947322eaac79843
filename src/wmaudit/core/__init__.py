"""What every audit shares: errors, findings, seeds and the stored report format."""
