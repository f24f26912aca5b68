/* Linked into the nginx of ci/test-asan, since a binary upgrade drops ASAN_OPTIONS from the environment. */

/*
 * nginx frees little before it exits, so leaks are no news.
 * Every dynamic module defines ngx_modules, as nginx does.
 * Tests preload libraries, such as libfaketime, ahead of the sanitizer's.
 * One test bounds the growth of a worker, and freed blocks that are held back count towards it.
 */
const char *
__asan_default_options(void)
{
    return "detect_leaks=0:detect_odr_violation=0:verify_asan_link_order=0:quarantine_size_mb=4:abort_on_error=1";
}
