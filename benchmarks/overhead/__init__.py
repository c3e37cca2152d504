"""What a call costs in pacer, nginx and HAProxy."""
