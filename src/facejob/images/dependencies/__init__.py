"""Which tool and which files say what a project depends on. What they mean is left to that tool."""
