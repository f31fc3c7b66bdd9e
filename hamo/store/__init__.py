"""Write-once results."""
