"""Face and gender recognition by linear regression on FaceScrub, with hand-written gradients."""
