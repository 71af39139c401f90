"""What each device can do, and each vendor's instructions, workarounds and costs."""
