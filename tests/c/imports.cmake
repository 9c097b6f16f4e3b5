cmake_minimum_required(VERSION 3.22)

# The library may call only these functions of others. Apart from OpenMP's, none of them aborts, prints or takes a
# lock. memory.c shows when malloc is called. Files and the clock are read only for several threads, at load, or to
# load a model. The scheduler is called only for several threads.
set(allowed "malloc|free|madvise|getenv|mem(cpy|move|set)|str(cmp|len)|v?snprintf|(sqrt|floor|trunc|fma|fmin|fmax|rint)f?|getauxval"
  "fmodf|memcmp|bcmp|strerror|strncmp|strstr|_setjmp|longjmp|__errno_location|stat|pread|realpath"
  "(open|stat|pread)64|open|read|close|sysconf|clock_gettime|sched_getcpu|sched_[gs]etaffinity|sched_yield|str(r?chr|sep)|(__isoc23_)?strtoll"
  "fe(get|set)env|GOMP_parallel|omp_get_[a-z_]+|__kmpc_[a-z_0-9]+|__register_atfork|__tls_get_addr|__[a-z_]+_chk(_fail|_guard)?")
list(JOIN allowed "|" allowed)
execute_process(COMMAND ${NM} --dynamic --undefined-only ${LIBRARY} OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " U [A-Za-z_0-9]+" imports "${listing}")
if(NOT " U malloc" IN_LIST imports)
  message(FATAL_ERROR "malloc is not among the imports, so this listing was misread:\n${listing}")
endif()
list(FILTER imports EXCLUDE REGEX "^ U (${allowed})$")
if(imports)
  message(FATAL_ERROR "unexpected imports: ${imports}")
endif()
