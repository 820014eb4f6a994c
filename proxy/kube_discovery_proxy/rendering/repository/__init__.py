"""What one tree deploys: its applications and releases, and the clusters that they go to."""
