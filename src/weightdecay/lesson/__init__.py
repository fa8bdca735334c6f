"""The chapter's experiment without PyTorch, behind `weightdecay demo`."""
