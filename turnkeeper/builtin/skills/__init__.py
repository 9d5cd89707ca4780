"""Lists `SKILL.md` folders in the prompt, and reads them on demand."""
