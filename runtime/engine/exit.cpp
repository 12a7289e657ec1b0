// Keeps a daemon thread from ending the process as Python exits.
//
// Python ends such a thread with pthread_exit wherever it next waits for the GIL: after a launch, in a
// callback, or in a finalizer that any allocation may run. glibc then unwinds the stack with libgcc's
// unwinder. Our frames do not survive that: some are noexcept, and the C++ runtime that zig links in
// takes libgcc's state for its own. So the first of them that is asked to unwind waits for the end.
#include <unistd.h>
#include <unwind.h>

#ifdef __GLIBC__
// The linker's --wrap=__gxx_personality_v0 makes this the personality routine of every frame.
extern "C" {
using Personality = _Unwind_Reason_Code(int, _Unwind_Action, _Unwind_Exception_Class, _Unwind_Exception*, _Unwind_Context*);
Personality __real___gxx_personality_v0;

_Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions, _Unwind_Exception_Class kind,
                                                _Unwind_Exception* exception, _Unwind_Context* context) {
    while (actions & _UA_FORCE_UNWIND) pause();
    return __real___gxx_personality_v0(version, actions, kind, exception, context);
}
}
#endif
