"""Making room for a pod by evicting others, and handing that room to it."""
