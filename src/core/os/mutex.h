// For the GPU libraries' tables of devices and kernels. The CPU library takes no lock.
#pragma once

#include <pthread.h>

typedef pthread_mutex_t os_mutex;
#define UNLOCKED_MUTEX PTHREAD_MUTEX_INITIALIZER
static inline void os_lock(os_mutex *mutex) { (void)pthread_mutex_lock(mutex); }
static inline void os_unlock(os_mutex *mutex) { (void)pthread_mutex_unlock(mutex); }
