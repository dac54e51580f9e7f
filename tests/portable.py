"""Which tests apply where. Linux runs them all; elsewhere a file runs only if it is named here."""

_EVERYWHERE = (
    "audit/test_log.py",
    "batch/test_portable.py",
    "cli/test_run.py",
    "executor/test_approval.py",
    "executor/test_builtins.py",
    "executor/test_checks.py",
    "executor/test_expressions.py",
    "executor/test_functions.py",
    "executor/test_grants.py",
    "executor/test_policy.py",
    "executor/test_proposal*.py",
    "executor/test_provenance.py",
    "executor/test_redaction.py",
    "executor/test_run_python.py",
    "executor/test_schema.py",
    "executor/test_spawn.py",
    "executor/test_spellings.py",
    "executor/test_strict_json.py",
    "executor/test_supervisor.py",
    "executor/test_templates.py",
    "executor/test_wire_replies.py",
    "labs/test_exercises.py",
    "profiles/test_process.py",
    "windows/test_*.py",
)
_FILES = {
    "win32": _EVERYWHERE,
    "darwin": (
        *_EVERYWHERE,
        "cli/test_policy_commands.py",
        "conformance/test_probes.py",
        "executor/test_policy_diff.py",
        "executor/test_retries.py",
        "executor/test_shell_rules.py",
        "profiles/test_seatbelt_rules.py",
    ),
}
# In those files, these expect bubblewrap's messages or Linux's /proc.
_NEED_LINUX = {
    "test_bland_secret_reaches_neither_child_nor_saved_state",
    "test_an_unseen_python_is_granted_with_its_library",
    "test_exit_statuses",
    "test_observing_weakens_nothing",
    "test_policys_function_is_imported_only_in_a_child_and_is_protected",
}
_NOT_ON_WINDOWS = {
    # Minutes under Wine, and nothing in them is particular to a platform.
    "test_denying_everything_fails",
    "test_only_a_learners_own_solution_passes",
    "test_starter_fails_and_says_what_to_do",
    "test_without_a_kernel_the_exercise_says_so",
    # The Windows Python that the tests use has neither matplotlib nor a launcher for `venv`.
    "test_an_environment_needs_nothing_installed",
    "test_figures_come_back_as_pictures",
    # They expect a sandbox.
    "test_it_is_confined",
    "test_extra_write_path_is_only_for_tools_that_write",
    "test_permission_becomes_the_sandbox",
    "test_script_needs_no_main_guard_and_its_folder_stays_hidden",
    # They need bash, sh or echo.
    "test_async_forms",
    "test_cancelling_kills_the_child_and_logs_it",
    "test_default_fills_an_optional_value",
    "test_intent_is_on_disk_while_the_child_runs",
    "test_nobody_is_asked_about_a_call_that_cannot_run",
    "test_padding_keeps_the_command_in_sight",
    "test_only_the_host_changes_the_mode_and_that_is_logged",
    "test_relative_paths_start_at_the_policy_file",
    "test_request_shows_real_arguments_safely",
    # They make symbolic links or FIFOs.
    "test_change_between_check_and_use_fails_the_call",
    "test_extension_rule_looks_through_links",
    "test_no_allowed_path_leads_outside",
    "test_open_beneath_refuses_parents_and_links",
    "test_paths_for_writing",
    "test_session_approval_covers_exactly_the_scope_shown",
    # They assume POSIX modes, line endings, path separators or HOME.
    "test_log_is_private_to_its_owner",
    "test_overwriting_keeps_the_mode_and_spares_other_names",
    "test_write_without_room_changes_nothing",
    "test_nothing_of_a_tool_happens_in_the_supervisor",
    "test_processes_share_one_chain",
    "test_unusable_workspaces",
}
_LEFT_OUT = {"darwin": _NEED_LINUX, "win32": _NEED_LINUX | _NOT_ON_WINDOWS}


def file_applies(path, platform):
    return platform not in _FILES or any(map(path.match, _FILES[platform]))


def function_applies(name, platform):
    return name not in _LEFT_OUT.get(platform, ())
