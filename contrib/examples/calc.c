/* calc.c: a first module.
 *
 *     cc -shared -fPIC -g -Iinclude -o calc.so contrib/examples/calc.c
 *     mwpool serve --module ./calc.so &
 *     mwpool call calc.add 2 3
 *     mwpool call calc.divide dividend=1 divisor=8
 *
 * Once mwpool is installed, -Iinclude is not needed. */
#include <mwpool/worker.h>

static void add(struct mw_request *request)
{
    double a, b;

    if (MW_ARGS(request, MW_ARG(a), MW_ARG(b)))
        mw_return(request, mw_double(a + b));
}

static void divide(struct mw_request *request)
{
    double dividend, divisor;

    if (!MW_ARGS(request, MW_ARG(dividend), MW_ARG(divisor)))
        return;
    if (divisor == 0)
        mw_fail(request, "zero_division", "cannot divide %g by zero", dividend);
    else
        mw_return(request, mw_double(dividend / divisor));
}

static const struct mw_method methods[] = {
    {"calc.add", add, "Adds two numbers.", .idempotent = true},
    {"calc.divide", divide, "Divides one number by another.", .idempotent = true},
    {NULL},
};

MW_MODULE(.methods = methods);
