// One call into the library: its arrays, which decide where it runs.
#ifndef ISOBIT_BINDING_CALL_H
#define ISOBIT_BINDING_CALL_H

#include "array.h"
#include "status.h"

// The views that this gives borrow from objects which the caller must keep alive until the call has run.
class Call {
  public:
    // Packing takes a copy of weights, so nobody expects gradients to reach them.
    enum Purpose { COMPUTING, PACKING };
    explicit Call(Purpose why = COMPUTING) : purpose(why) {}

    // The first array decides where the call runs.
    Array input(const char *name, nb::handle object);

    // None gives an absent tensor.
    isobit_tensor optional_input(const char *name, nb::handle object);
    isobit_tensor optional_output(const char *name, nb::handle object);

    // `out`, or without one a new array like the given one.
    Array result(nb::handle out, const Array &like, isobit_type type);

    // This thread's context for the arrays.
    isobit_context *context() const;

    // Runs `work`, which takes a context and gives a status, without the GIL.
    template <typename Work> void run(const Work &work, const char *result = "y") const {
        run([](isobit_context *chosen, const void *state) { return (*(const Work *)state)(chosen); }, &work, result);
    }

  private:
    Array adopt(const char *name, nb::handle object);
    Array output(const char *name, nb::handle object);
    void run(isobit_status (*work)(isobit_context *, const void *), const void *state, const char *result) const;

    Purpose purpose;
    const char *first = nullptr;
    int device = CPU;
    bool from_torch = false;
    enum { UNKNOWN, OFF, ON } autograd = UNKNOWN;
    nb::handle overwritten;
};

#endif
