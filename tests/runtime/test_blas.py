from threadpoolctl import threadpool_info, threadpool_limits

from runtime.compute.blas import one_blas_thread


def fewest_threads():
    return min(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")


def test_the_limit_lasts_until_the_last_holder_leaves_in_whatever_order():
    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert fewest_threads() == 1
        second.__exit__(None, None, None)
        assert fewest_threads() == 2
