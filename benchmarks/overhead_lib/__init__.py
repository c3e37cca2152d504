"""What a call costs in pacer, nginx and HAProxy. Run it through benchmarks/overhead."""
