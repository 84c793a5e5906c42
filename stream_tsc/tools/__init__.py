"""Operations behind the check, record, replay and classify commands."""
